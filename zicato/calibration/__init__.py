"""The former name of `judge_evals`, kept for the one module that users' files import."""
