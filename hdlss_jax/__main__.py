"""`python -m hdlss_jax` is the `hdlss` command."""

from hdlss_jax.cli.main import main

if __name__ == "__main__":
    main()
