"""`python -m lazyred` is the `lazyred` command."""

from lazyred.cli import main

if __name__ == "__main__":
    main()
