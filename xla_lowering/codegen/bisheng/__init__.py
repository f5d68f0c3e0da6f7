"""The vendor's compiler, which makes a card's binary from a kernel that is already tiled.

bishengir   runs it
entry       reads from its HIVM what a launch needs
cache       keeps its results on disk
"""
