# From the repository's root: docker build -f deploy/Dockerfile -t mastwatch:0.3.0 .
FROM python:3.13-slim AS build
WORKDIR /source
COPY LICENSE README.md pyproject.toml ./
COPY mastwatch mastwatch
RUN python -m venv /opt/mastwatch && /opt/mastwatch/bin/pip install --no-cache-dir ".[apprise,cluster]"

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin mastwatch \
    && install -d -o mastwatch -g mastwatch -m 0700 /data
COPY --from=build /opt/mastwatch /opt/mastwatch
# On this address the service starts only with tokens set, or with MASTWATCH_ALLOW_UNAUTHENTICATED.
ENV PATH=/opt/mastwatch/bin:$PATH \
    MASTWATCH_HOST=0.0.0.0 \
    MASTWATCH_DATA_DIR=/data
# The user is given by number, because Kubernetes cannot tell from a name that it is not root.
USER 10001
EXPOSE 4317 4318
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:4318/readyz', timeout=4)"]
ENTRYPOINT ["mastwatch"]
CMD ["serve"]
