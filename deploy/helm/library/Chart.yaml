apiVersion: v2
name: library
description: Templates that the inferbus charts share.
type: library
version: 0.2.0
