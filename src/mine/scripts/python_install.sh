"$UV" venv --quiet --allow-existing --no-project --python "$PYTHON" "$DEPENDENCIES"
"$UV" pip install --quiet --no-deps --compile-bytecode --python "$DEPENDENCIES" -r "$recipe/requirements.txt"
"$DEPENDENCIES/bin/python" "$recipe/link_project.py" "$recipe/project.json"
rm -rf /tmp/uv
