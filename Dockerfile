# The image holds the program, the libraries that it links to, and the public CAs, which OIDC needs. It has no shell.

FROM rust:1.95-slim-trixie AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates cmake make
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin lodger
RUN install -D target/release/lodger /image/usr/bin/lodger \
 && cp --parents --dereference $(ldd target/release/lodger | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt /image \
 && mkdir /data

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /data /data
ENV PATH=/usr/bin LODGER_DATA_DIR=/data/lodger
USER 65532:65532
EXPOSE 8443
ENTRYPOINT ["lodger"]
CMD ["serve", "--listen", "0.0.0.0:8443"]
