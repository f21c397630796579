# Any image with Python 3.11 or later and pip.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
COPY . /source
# pip compiles bytecode here, which the pod's read-only root would never let it do.
RUN python -m venv /opt/trainwarden && /opt/trainwarden/bin/pip install --no-cache-dir /source

FROM ${BASE_IMAGE}
COPY --from=build /opt/trainwarden /opt/trainwarden
ENV PATH=/opt/trainwarden/bin:$PATH
# Numeric, so that a kubelet can check runAsNonRoot. Any other user works too, as OpenShift needs.
USER 65532:65532
ENTRYPOINT ["trainwarden"]
CMD ["run"]
