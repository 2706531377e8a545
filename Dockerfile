# nearkin-runtime, which serves a gallery whose model is an ONNX file:
#
#   docker build --tag nearkin .
#   docker run --publish 8000:8000 --env NEARKIN_TOKEN --volume "$PWD/known:/gallery" \
#       --user "$(id -u)" nearkin
#
# tests/test_server_containers.py runs these instructions without Docker. The image has not been built.
FROM python:3.13-slim

WORKDIR /build
COPY LICENSE LICENSE
COPY runtime runtime
COPY src src
RUN pip install --no-cache-dir "./runtime[heic,postgres]"

RUN useradd --create-home --uid 10001 nearkin
USER 10001
WORKDIR /home/nearkin

EXPOSE 8000
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/ready', timeout=10)"]
ENTRYPOINT ["nearkin"]
CMD ["serve", "/gallery", "--host", "0.0.0.0", "--log-format", "json"]
