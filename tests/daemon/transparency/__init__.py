"""The differential test: a script must get the same answers from droverd as from PostgreSQL.

script.py is the language, runner.py runs it, the *_cases.py files hold the written scripts and
generator.py makes random ones.
"""
