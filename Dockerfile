# docker build -t droverd .        See docs/containers.md.
ARG BASE=debian:bookworm-slim

FROM $BASE AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
        gcc libc6-dev make cmake pkg-config libevent-dev libidn-dev libjansson-dev libpq-dev \
        libssl-dev liburing-dev libxxhash-dev uthash-dev
COPY . /src
RUN cmake -S /src -B /build -DCMAKE_BUILD_TYPE=Release -DDROVER_BUILD_EXAMPLES=OFF \
    && cmake --build /build --target droverd -j "$(nproc)" \
    && strip /build/droverd

FROM $BASE
RUN apt-get update && apt-get install -y --no-install-recommends \
        libevent-core-2.1-7 libevent-extra-2.1-7 libidn12 libjansson4 libssl3 liburing2 \
        libxxhash0 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /build/droverd /usr/bin/droverd
RUN droverd --version
ENV DROVER_LISTEN_ADDRESSES=*
# A number, so that Kubernetes can tell that it is not root.
USER 65534:65534
EXPOSE 9999
ENTRYPOINT ["droverd", "-n"]
