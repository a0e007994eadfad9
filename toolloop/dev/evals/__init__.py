"""`toolloop eval`: asks the app a file of questions, and checks what comes back. docs/evals.md is its manual."""
