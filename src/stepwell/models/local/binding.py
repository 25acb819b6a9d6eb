"""A script that stands in for `llama-server`, using the Python binding in the `local` extra.

It understands only the arguments and variables that `server.py` passes.
"""

import argparse
import os
import threading
from pathlib import Path


def main() -> None:
    import xllamacpp

    parser = argparse.ArgumentParser()
    parser.add_argument("--model")
    parser.add_argument("--host")
    parser.add_argument("--port", type=int)
    parser.add_argument("--jinja", action="store_true")
    parser.add_argument("--chat-template-file", type=Path)
    arguments = parser.parse_args()

    parameters = xllamacpp.CommonParams()
    parameters.model.path = arguments.model
    parameters.hostnames = [arguments.host]
    parameters.port = arguments.port
    parameters.use_jinja = arguments.jinja
    if arguments.chat_template_file:
        parameters.chat_template = arguments.chat_template_file.read_text("utf-8")
    parameters.ui = False
    parameters.api_keys = [os.environ["LLAMA_API_KEY"]]
    parameters.n_ctx = int(os.environ["LLAMA_ARG_CTX_SIZE"])
    parameters.n_predict = int(os.environ["LLAMA_ARG_N_PREDICT"])
    parameters.n_parallel = int(os.environ["LLAMA_ARG_N_PARALLEL"])
    parameters.enable_reasoning = {"off": 0, "on": 1}.get(os.environ["LLAMA_ARG_REASONING"], -1)
    if threads := os.environ.get("LLAMA_ARG_THREADS"):
        parameters.cpuparams.n_threads = parameters.cpuparams_batch.n_threads = int(threads)

    # The server runs in its own threads for as long as this variable keeps it alive.
    _server = xllamacpp.Server(parameters)
    threading.Event().wait()


if __name__ == "__main__":
    main()
