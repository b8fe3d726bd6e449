// Runs the Lua script in its first argument.
#include <lauxlib.h>
#include <lualib.h>

int main(int argc, char **argv) {
    lua_State *state = luaL_newstate();
    luaL_openlibs(state);
    if (argc == 2 && luaL_dofile(state, argv[1]) == LUA_OK) return 0;
    puts(argc == 2 ? lua_tostring(state, -1) : "usage: lua SCRIPT");
    return 1;
}
