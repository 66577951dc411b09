#!/bin/bash
exec python3 -IS /tests/visible/grade.py "$@"
