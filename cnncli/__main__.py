from cnncli.cli.warm.client import forward_to_daemon


def main() -> None:
    forward_to_daemon()
    from cnncli.cli import main, process

    process.finish(main.run_in_own_process())


if __name__ == "__main__":
    main()
