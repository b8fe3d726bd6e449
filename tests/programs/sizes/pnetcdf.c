// Each case makes one ncmpi_get_var*. Its name is read as in hdf5.c.
#include <pnetcdf.h>
#include <stdlib.h>

#define CASE(name) __attribute__((noipa)) void name(void)
#define OK(call) if (call) abort()

static double data[1000];
static int file, records, columns, growing, fixed;

static void fill(MPI_Offset rows) {
    OK(ncmpi_put_vara_double_all(file, growing, (MPI_Offset[]){0, 0}, (MPI_Offset[]){rows, 10}, data));
}

static void ask(void) { OK(ncmpi_inq_dimlen(file, records, &(MPI_Offset){0})); }

static void create(MPI_Offset length) {
    OK(ncmpi_create(MPI_COMM_WORLD, "sizes.nc", NC_CLOBBER, MPI_INFO_NULL, &file));
    OK(ncmpi_def_dim(file, "records", NC_UNLIMITED, &records));
    OK(ncmpi_def_dim(file, "columns", length, &columns));
    OK(ncmpi_def_var(file, "growing", NC_DOUBLE, 2, (int[]){records, columns}, &growing));
    OK(ncmpi_def_var(file, "fixed", NC_FLOAT, 1, &columns, &fixed));
    OK(ncmpi_enddef(file));
}

CASE(known_records_asked_for_160) { fill(2); ask(); OK(ncmpi_get_var_double_all(file, growing, data)); }
CASE(records_grown_since_400) { ask(); fill(5); OK(ncmpi_get_var_double_all(file, growing, data)); }
CASE(known_fixed_80) { fill(6); OK(ncmpi_get_var_double_all(file, fixed, data)); }
CASE(known_like_the_variable_40) { OK(ncmpi_get_var_all(file, fixed, data, 0, MPI_DATATYPE_NULL)); }
CASE(known_flexible_80) { OK(ncmpi_get_var_all(file, fixed, data, 10, MPI_DOUBLE)); }

CASE(known_id_used_again_240) {
    OK(ncmpi_close(file));
    create(30);
    OK(ncmpi_get_var_double_all(file, fixed, data));
}

int main(void) {
    MPI_Init(0, 0);
    create(10);
    known_records_asked_for_160();
    records_grown_since_400();
    known_fixed_80();
    known_like_the_variable_40();
    known_flexible_80();
    known_id_used_again_240();
    ncmpi_close(file);
    return MPI_Finalize();
}
