# From the top of the clone: docker build -f deploy/Dockerfile --target forwarder -t inferbus-forwarder:0.2.0 .

FROM python:3.11-slim AS source
# The root file system is read-only at run time, so modules are compiled now.
ENV UV_COMPILE_BYTECODE=1
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
RUN pip install --no-cache-dir -c constraints.txt uv
COPY inferbus inferbus
COPY schemas schemas
COPY services services
# With pip, or an image built from these would install its packages where inferbus does not look.
RUN uv venv --seed /opt/inferbus

FROM source AS light-install
RUN uv pip install --python /opt/inferbus -c constraints.txt '.[msk,otel,prompts,registry,s3]'

FROM light-install AS batch-install
RUN uv pip install --python /opt/inferbus -c constraints.txt '.[parquet]'

FROM light-install AS tensorflow-install
RUN uv pip install --python /opt/inferbus -c constraints.txt '.[reloader]'

FROM light-install AS example-install
RUN uv pip install --python /opt/inferbus -c constraints.txt '.[local]'

FROM python:3.11-slim AS runtime
ENV PATH=/opt/inferbus/bin:$PATH HOME=/tmp
# A volume that is mounted here takes its owner.
RUN install -d -o 10001 -g 10001 /files
USER 10001:10001
ENTRYPOINT ["inferbus"]

FROM runtime AS forwarder
COPY --from=light-install /opt/inferbus /opt/inferbus
CMD ["forwarder", "--help"]

FROM runtime AS stage
COPY --from=light-install /opt/inferbus /opt/inferbus
CMD ["stage", "--help"]

FROM runtime AS gateway
COPY --from=light-install /opt/inferbus /opt/inferbus
CMD ["gateway", "--help"]

FROM runtime AS batch-worker
COPY --from=light-install /opt/inferbus /opt/inferbus
CMD ["batch-worker", "--help"]

FROM runtime AS batch
COPY --from=batch-install /opt/inferbus /opt/inferbus
CMD ["batch", "--help"]

# Also the image for a forwarder or stage that speaks `tfserving` over gRPC.
FROM runtime AS reloader
COPY --from=tensorflow-install /opt/inferbus /opt/inferbus
CMD ["reloader", "--help"]

# With scikit-learn, for the example's models.
FROM runtime AS example
COPY --from=example-install /opt/inferbus /opt/inferbus
CMD ["--help"]
