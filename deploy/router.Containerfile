FROM python:3.12-slim
RUN pip install --no-cache-dir vllm-router==0.1.17
USER 65532:65532
ENTRYPOINT ["vllm-router"]
