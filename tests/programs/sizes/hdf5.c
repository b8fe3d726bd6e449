// Each case makes one H5Dwrite. Its name ends in the bytes that this moves, and starts with `known`
// if emul must know them. The others may be unknown, but never wrong.
#include <hdf5.h>
#include <stdlib.h>

#define CASE(name) __attribute__((noipa)) void name(void)
#define WRITE(d, type, memory, file) if (H5Dwrite(d, type, memory, file, H5P_DEFAULT, data) < 0) abort()
#define WRITE_ALL(d, type) WRITE(d, type, H5S_ALL, H5S_ALL)
#define DOUBLE H5T_NATIVE_DOUBLE
#define N(n) (hsize_t[]){n}

static double data[100000];
static hid_t file;

static hid_t create(const char *name, hid_t type, hsize_t length) {
    hid_t list = H5Pcreate(H5P_DATASET_CREATE), space = H5Screate_simple(1, &length, N(H5S_UNLIMITED));
    H5Pset_chunk(list, 1, N(100));
    return H5Dcreate2(file, name, type, space, H5P_DEFAULT, list, H5P_DEFAULT);
}
#define CREATE(type, length) create(__func__, type, length)

// Another handle of the dataset, whose shape the program then asks for.
static hid_t reopen(const char *name) {
    hid_t d = H5Dopen2(file, name, H5P_DEFAULT);
    H5Sget_simple_extent_dims(H5Dget_space(d), N(0), 0);
    return d;
}

static hid_t slab(hid_t d, hsize_t length) {
    hid_t space = H5Dget_space(d);
    H5Sselect_hyperslab(space, H5S_SELECT_SET, N(0), 0, &length, 0);
    return space;
}

CASE(known_plain_8000) { WRITE_ALL(CREATE(DOUBLE, 1000), DOUBLE); }
CASE(known_extended_80000) { hid_t d = CREATE(DOUBLE, 10); H5Dextend(d, N(10000)); WRITE_ALL(d, DOUBLE); }
CASE(known_not_shrunk_800) { hid_t d = CREATE(DOUBLE, 100); H5Dextend(d, N(5)); WRITE_ALL(d, DOUBLE); }
CASE(known_shrunk_40) { hid_t d = CREATE(DOUBLE, 100); H5Dset_extent(d, N(5)); WRITE_ALL(d, DOUBLE); }
CASE(known_opened_800) { CREATE(DOUBLE, 100); WRITE_ALL(reopen(__func__), DOUBLE); }

CASE(grown_through_the_opened_handle_1600) {
    hid_t d = CREATE(DOUBLE, 100);
    H5Dset_extent(reopen(__func__), N(200));
    WRITE_ALL(d, DOUBLE);
}

CASE(grown_through_the_created_handle_1600) {
    hid_t d = CREATE(DOUBLE, 100), opened = reopen(__func__);
    H5Dset_extent(d, N(200));
    WRITE_ALL(opened, DOUBLE);
}

CASE(known_old_space_asked_late_1600) {
    hid_t d = CREATE(DOUBLE, 100), old = H5Dget_space(d);
    H5Dset_extent(d, N(200));
    H5Sget_simple_extent_dims(old, N(0), 0);
    WRITE_ALL(d, DOUBLE);
}

CASE(known_space_changed_but_not_its_dataset_800) {
    hid_t d = CREATE(DOUBLE, 100);
    H5Sset_extent_simple(H5Dget_space(d), 1, N(7), 0);
    WRITE_ALL(d, DOUBLE);
}

CASE(known_extent_copied_8000) {
    hid_t d = CREATE(DOUBLE, 1000), memory = H5Screate(H5S_SIMPLE);
    H5Sextent_copy(memory, H5Dget_space(d));
    WRITE(d, DOUBLE, memory, H5S_ALL);
}

CASE(known_selection_copied_80) {
    hid_t d = CREATE(DOUBLE, 1000), space = slab(d, 10), memory = H5Dget_space(d);
    H5Sselect_copy(memory, space);
    WRITE(d, DOUBLE, memory, space);
}

CASE(known_counted_and_then_enlarged_8000) {
    hid_t d = CREATE(DOUBLE, 1000), memory = H5Screate_simple(1, N(10), 0);
    H5Sget_select_npoints(memory);
    H5Sset_extent_simple(memory, 1, N(1000), 0);
    WRITE(d, DOUBLE, memory, H5S_ALL);
}

CASE(known_points_replace_everything_16) {
    hid_t d = CREATE(DOUBLE, 1000), space = H5Dget_space(d);
    H5Sselect_elements(space, H5S_SELECT_APPEND, 1, N(3));
    H5Sselect_elements(space, H5S_SELECT_APPEND, 1, N(9));
    WRITE(d, DOUBLE, space, space);
}

CASE(selection_modified_240) {
    hid_t d = CREATE(DOUBLE, 1000), space = slab(d, 10);
    H5Smodify_select(space, H5S_SELECT_OR, slab(d, 30));
    WRITE(d, DOUBLE, space, space);
}

CASE(selection_combined_160) {
    hid_t d = CREATE(DOUBLE, 1000), space = H5Scombine_select(slab(d, 10), H5S_SELECT_XOR, slab(d, 30));
    H5Sget_simple_extent_dims(space, N(0), 0);
    WRITE(d, DOUBLE, space, space);
}

CASE(known_type_of_dataset_8000) { hid_t d = CREATE(DOUBLE, 1000); WRITE_ALL(d, H5Dget_type(d)); }

CASE(known_native_type_8000) {
    WRITE_ALL(CREATE(H5T_IEEE_F64BE, 1000), H5Tget_native_type(H5T_IEEE_F64BE, H5T_DIR_DEFAULT));
}

CASE(packed_9000) {
    hid_t type = H5Tcreate(H5T_COMPOUND, 16);
    H5Tinsert(type, "c", 0, H5T_NATIVE_CHAR);
    H5Tinsert(type, "d", 8, DOUBLE);
    H5Tpack(type);
    WRITE_ALL(CREATE(type, 1000), type);
}

CASE(widened_by_precision_80) {
    hid_t type = H5Tcopy(H5T_NATIVE_INT);
    H5Tset_precision(type, 64);
    WRITE_ALL(CREATE(type, 10), type);
}

// Its data is elsewhere, so the 8 bytes of the type are not the answer.
CASE(variable_string_3) {
    hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, H5T_VARIABLE);
    H5Tget_size(type);
    *(const char **)data = "abc";
    WRITE_ALL(CREATE(type, 1), type);
}

#ifdef H5T_COMPLEX_IEEE_F64LE
CASE(known_complex_160) { WRITE_ALL(CREATE(H5T_COMPLEX_IEEE_F64LE, 10), H5T_COMPLEX_IEEE_F64LE); }
#else
CASE(known_complex_160) { WRITE_ALL(CREATE(DOUBLE, 20), DOUBLE); }
#endif

int main(void) {
    file = H5Fcreate("sizes.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    known_plain_8000();
    known_extended_80000();
    known_not_shrunk_800();
    known_shrunk_40();
    known_opened_800();
    grown_through_the_opened_handle_1600();
    grown_through_the_created_handle_1600();
    known_old_space_asked_late_1600();
    known_space_changed_but_not_its_dataset_800();
    known_extent_copied_8000();
    known_selection_copied_80();
    known_counted_and_then_enlarged_8000();
    known_points_replace_everything_16();
    selection_modified_240();
    selection_combined_160();
    known_type_of_dataset_8000();
    known_native_type_8000();
    packed_9000();
    widened_by_precision_80();
    variable_string_3();
    known_complex_160();
    return H5Fclose(file);
}
