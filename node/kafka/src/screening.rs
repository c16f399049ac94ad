//! A request with many items is answered item by item, and only those that pass their checks go on to the broker.

/// Parts the items that go on to the broker from the verdict on each.
pub(crate) fn split<T, E>(items: impl IntoIterator<Item = Result<T, E>>) -> (Vec<T>, Vec<Result<(), E>>) {
    let mut valid = Vec::new();
    let verdicts = items.into_iter().map(|item| item.map(|item| valid.push(item))).collect();
    (valid, verdicts)
}

/// Undoes [`split`], with the broker's outcomes in the places of the valid items.
pub(crate) fn merge<T, E>(
    verdicts: Vec<Result<(), E>>,
    outcomes: impl IntoIterator<Item = Result<T, E>>,
) -> impl Iterator<Item = Result<T, E>> {
    let mut outcomes = outcomes.into_iter();
    verdicts
        .into_iter()
        .map(move |verdict| verdict.and_then(|()| outcomes.next().expect("every item has an outcome")))
}
