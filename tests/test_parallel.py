from eigencontour_d2.parallel import kernel


def test_a_kernel_compiles_where_no_cache_can_be_written():
    # numba finds no place for this function's cache, as in a read-only install with no home folder.
    assert kernel(eval("lambda number: 2 * number"))(21) == 42
