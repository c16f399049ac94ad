//! Runs real nodes under faults and checks what their clients saw.
