# maf-serve on a CPU. docs/serving.md says how to build and run it.
FROM python:3.12-slim AS build
ARG EXTRAS=""
COPY . /source
RUN python -m venv /opt/maf \
    && /opt/maf/bin/pip install --quiet --no-cache-dir "/source/server${EXTRAS}" \
    && /opt/maf/bin/pip check

FROM python:3.12-slim
# GDAL's wheel needs libexpat from the system.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends libexpat1 && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/maf /opt/maf
ENV PATH=/opt/maf/bin:$PATH MAF_CACHE=/tmp/maf-cache
USER 10001:10001
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/v2/health/ready')"]
ENTRYPOINT ["maf-serve", "--host", "0.0.0.0"]
CMD ["sentinel-2"]
