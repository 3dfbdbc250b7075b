from bqe_codec.cli import run

run()
