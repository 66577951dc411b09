# Outside an image, looparena sets these two.
PYTHON=${PYTHON:-python3}
UV=${UV:-$(command -v uv || true)}
if [[ -z $UV ]]; then
  "$PYTHON" -m venv /tmp/uv && /tmp/uv/bin/pip install --quiet --no-cache-dir uv
  UV=/tmp/uv/bin/uv
fi
export PYTHON UV UV_NO_CONFIG=1 UV_CACHE_DIR=/tmp/uv/cache UV_LINK_MODE=copy UV_PYTHON_DOWNLOADS=never
# uv would trust only its own roots, and not an image's.
roots=/etc/ssl/certs/ca-certificates.crt
[[ ! -f $roots ]] || export SSL_CERT_FILE=${SSL_CERT_FILE:-$roots}
[[ -z ${PIP_INDEX_URL:-} ]] || export UV_INDEX_URL=${UV_INDEX_URL:-$PIP_INDEX_URL}
