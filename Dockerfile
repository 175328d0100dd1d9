# Any image with Go and /bin/sh will do.
ARG BUILDER=golang:1.26

# The compiler runs natively and cross-compiles, so other platforms need no emulator.
FROM --platform=${BUILDPLATFORM:-linux} ${BUILDER} AS build
# scratch has no mkdir: the volume's mount point is made here and copied.
WORKDIR /out/data
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w ${VERSION:+-X main.version=$VERSION}" -o /out/peerd ./cmd/peerd

FROM scratch
COPY --from=build /out/peerd /usr/local/bin/peerd
# A new volume takes the owner of its mount point.
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
ENV PEERD_DATA=/data
VOLUME /data
EXPOSE 7420 7421
HEALTHCHECK --interval=5s --timeout=5s --start-period=30s CMD ["peerd", "health"]
ENTRYPOINT ["peerd"]
CMD ["run"]
