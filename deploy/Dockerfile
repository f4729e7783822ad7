ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ARG PIP_INDEX_URL
WORKDIR /source
COPY README.md constraints.txt pyproject.toml ./
COPY services services
COPY shared shared
RUN python -m venv /opt/roadstead \
    && /opt/roadstead/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM ${BASE}
COPY --from=build /opt/roadstead /opt/roadstead
# OpenShift picks the UID, and gives it group 0.
RUN install -d -o 65532 -g 0 -m 0770 /var/lib/roadstead
ENV PATH=/opt/roadstead/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
USER 65532:0
WORKDIR /var/lib/roadstead
ENTRYPOINT ["roadstead"]
CMD ["--help"]
