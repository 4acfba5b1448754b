"""Publish, subscribe, request and serve from the shell, as the `tbus` command does."""

from tbus.command.messaging.main import main_of_package

from . import package

if __name__ == "__main__":
    main_of_package(package.NAME, is_standalone=package.IS_STANDALONE)
