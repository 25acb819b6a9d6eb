"""The app that `stepwell_serve.py` gives to the command."""

import os

from benchmarks.subjects.chat.stepwell import agent_for

agent = agent_for(os.environ["BENCHMARK_URL"], os.environ["BENCHMARK_MODEL"])
