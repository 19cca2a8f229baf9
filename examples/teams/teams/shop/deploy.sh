#!/bin/sh
echo "deployed $1" | tee -a deploys.log
