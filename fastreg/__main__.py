"""The entry point of the `fastreg` command."""

import gc


def main() -> None:
    # Loading numba makes a great many lasting objects. Tracing them again and again, and then
    # taking them apart at exit, would be a third of a small job's time.
    gc.set_threshold(400_000)
    try:
        from .cli import app

        app(prog_name="fastreg")
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
