# From the top of the repository:  docker build -f deploy/Dockerfile -t loglane:0.1.0 .
# With `--build-context root=DIR`, where deploy/rootfs has filled DIR, nothing is pulled or compiled.

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/root/.cache/loglane \
    scripts/setup && cargo build --release --locked && deploy/rootfs target/release/loglane /rootfs

FROM scratch AS root
COPY --from=build /rootfs /

FROM scratch
COPY --from=root / /
# A new volume takes its owner from this directory, which is copied from an empty one.
COPY --from=root --chown=65532:65532 /tmp /var/lib/loglane
USER 65532:65532
ENV PATH=/usr/bin LOGLANE_DATA_DIR=/var/lib/loglane
EXPOSE 9092 9093 9094 9095
ENTRYPOINT ["loglane"]
CMD ["serve"]
