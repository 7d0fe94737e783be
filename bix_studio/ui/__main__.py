"""`python -m bix_studio.ui` is `bix-studio`."""

from bix_studio.ui import main

if __name__ == "__main__":
    main()
