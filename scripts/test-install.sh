#!/usr/bin/env bash
# Installs the committed tree outside the checkout, from a built wheel and from a git URL, and asks a question with each.
# Dependencies are borrowed from the Python that is given, which saves installing torch twice.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

packages() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }
"$python" -m pip wheel --quiet --no-deps --wheel-dir dist "$root"
for source in dist/glibguard-*.whl "git+file://$root"; do
    rm -rf env
    "$python" -m venv --without-pip env
    "$python" -m pip --python env/bin/python install --quiet --no-deps "$source"
    packages "$python" > "$(packages env/bin/python)/borrowed.pth"
    env/bin/python -c 'import glibguard, sys; assert glibguard.__file__.startswith(sys.prefix), glibguard.__file__'
    env/bin/glibguard ask "What is the capital of France?" --model HuggingFaceTB/SmolLM2-135M-Instruct \
        --max-new-tokens 12 | tee answer
    grep -q Paris answer
done
