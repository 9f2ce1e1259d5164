# The checks of tests/run.sh, with the tools of the environment that it creates. Run that script once first.
default_install_hook_types: [pre-commit, pre-push]
default_stages: [pre-commit]
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv-test/bin/ruff check
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: .venv-test/bin/ruff format
        language: system
        types_or: [python, pyi]
      - id: mypy
        name: mypy
        entry: .venv-test/bin/mypy
        language: system
        files: ^(src/|pyproject\.toml)
        pass_filenames: false
      - id: lint-imports
        name: import direction
        entry: .venv-test/bin/lint-imports --no-cache
        language: system
        files: ^(src/|pyproject\.toml)
        pass_filenames: false
      - id: tests
        name: all checks and tests
        entry: bash tests/run.sh
        language: system
        stages: [pre-push]
        always_run: true
        pass_filenames: false
