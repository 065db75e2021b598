"""One module for each parser that we wrote, for tools/fuzz.py and for the property tests.

Each has two functions. `samples()` returns valid files as bytes, and `parse(data, folder)` writes
bytes to a file in the folder and reads that. It may raise no error but `InputError`.
"""
