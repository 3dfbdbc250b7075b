from bqe_codec.cli import run

if __name__ == "__main__":  # training's worker processes import this too
    run()
