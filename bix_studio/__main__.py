"""`python -m bix_studio` is `bix`."""

from bix_studio.cli import main

if __name__ == "__main__":
    main()
