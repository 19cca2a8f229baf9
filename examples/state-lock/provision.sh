#!/bin/sh
# Stands in for the slow part of an apply.
sleep 10
