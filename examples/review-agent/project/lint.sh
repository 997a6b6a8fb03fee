echo "lint level: $LINT_LEVEL"
grep -n TODO cart.py || echo "nothing left to do"
