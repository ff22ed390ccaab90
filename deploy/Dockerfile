# From the top of a clone: docker build -f deploy/Dockerfile -t pepe .
# The base is any Debian or Ubuntu image whose python3 is 3.11 or newer, and has venv.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
COPY . /src
RUN python3 -m venv /opt/pepe \
    && /opt/pepe/bin/pip install --no-cache-dir --constraint /src/requirements.lock /src

FROM ${BASE}
# Confinement needs libseccomp, and `pepe plugin install` needs git.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git libseccomp2 \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 pepe \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/pepe --no-create-home pepe \
    && install -d -o pepe -g pepe -m 0700 /var/lib/pepe
COPY --from=build /opt/pepe /opt/pepe

ENV PATH=/opt/pepe/bin:$PATH \
    PEPE_HOME=/var/lib/pepe
USER 10001:10001
WORKDIR /var/lib/pepe
VOLUME /var/lib/pepe
EXPOSE 4000
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
    CMD ["python3", "-I", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 4000); c.request('GET', '/health'); s = c.getresponse().status; c.close(); raise SystemExit(s != 200)"]
ENTRYPOINT ["pepe"]
CMD ["serve", "--host", "0.0.0.0", "--port", "4000"]
