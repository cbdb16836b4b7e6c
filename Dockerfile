FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libstdc++6 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/spile spile
COPY --from=build /src/target/release/spile /usr/local/bin/spile
USER 10001
EXPOSE 8083
ENTRYPOINT ["spile"]
CMD ["worker"]
