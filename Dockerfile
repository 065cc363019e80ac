FROM python:3.11-slim

# LightGBM needs the OpenMP library.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv \
    && useradd --create-home --uid 1000 cate \
    && install -d -o cate -g cate /data

WORKDIR /source
ENV UV_PROJECT_ENVIRONMENT=/opt/cate UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-default-groups --no-install-project
COPY README.md LICENSE ./
COPY engine engine
COPY store store
COPY worker worker
COPY app app
RUN uv sync --frozen --no-default-groups --no-editable

USER cate
WORKDIR /data
# Compiled kernels are kept with the data, so only the very first start pays for them.
ENV PATH=/opt/cate/bin:$PATH CATE_DATA_DIR=/data NUMBA_CACHE_DIR=/data/kernels
VOLUME /data
EXPOSE 8000
CMD ["cate", "serve", "--host", "0.0.0.0"]
