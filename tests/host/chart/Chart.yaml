apiVersion: v2
name: kites
description: What an operator's chart has, with dozens of definitions
version: 1.0.0
