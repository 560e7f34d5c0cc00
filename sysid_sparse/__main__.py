"""Entry point of `python -m sysid_sparse`, which is equivalent to the `sysid-sparse` command."""

from sysid_sparse.cli import main

if __name__ == "__main__":
    main()
