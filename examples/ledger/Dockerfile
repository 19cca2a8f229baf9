# The worker and its executor in one image. KEYLANE is an image built from deploy/Dockerfile.
ARG KEYLANE=keylane
FROM ${KEYLANE}
USER root
RUN apt-get update && apt-get install -y --no-install-recommends python3 python3-psycopg && \
    rm -rf /var/lib/apt/lists/*
USER 65532:65532
COPY keylane.toml ledger.py /etc/keylane/
CMD ["executor"]
