# Holds a pod's namespaces, in place of the image that a kubelet would pull.
FROM scratch
COPY . /
USER 65535
ENTRYPOINT ["/usr/bin/sleep", "infinity"]
