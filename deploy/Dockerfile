# From the root of the repository: docker build -f deploy/Dockerfile -t jprof:0.1.0 .
ARG BUILDER=docker.io/library/rust:1.95-bookworm
FROM $BUILDER AS build
WORKDIR /source
COPY . .
RUN cargo rustc --release --locked -p jprof --bin jprof -- -C target-feature=+crt-static

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/jprof /
ENTRYPOINT ["/jprof"]
