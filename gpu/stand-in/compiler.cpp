// NVRTC: compiles the source that it is given for the host, after `prelude.h`. The "machine code" is
// the path of the resulting library, which is kept beside this one under a hash of its text.

#include "common.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <string>

enum { SUCCESS = 0, INVALID_OPTION = 5, COMPILATION = 6 };

struct Program { std::string source, image; };
static const char LOG[] = "the host's compiler has printed its messages";

static bool run(const char* const* arguments) {
    pid_t child;
    int status;
    return posix_spawnp(&child, arguments[0], nullptr, nullptr, (char* const*)arguments, environ) == 0
        && waitpid(child, &status, 0) == child && status == 0;
}

extern "C" {

int nvrtcCreateProgram(Program** program, const char* source, const char*, int headers, const char**, const char**) {
    LOCK;
    MAY_FAIL;
    REQUIRE(headers == 0);
    *program = new Program{source, ""};
    return SUCCESS;
}

int nvrtcCompileProgram(Program* program, int count, const char* const* options) {
    LOCK;
    MAY_FAIL;
    std::string text = "#include \"prelude.h\"\n";
    for (int index = 0; index < count; index++) {
        std::string option = options[index];
        if (option.rfind("-D", 0) == 0) text += "#define " + option.replace(option.find('='), 1, " ").substr(2) + "\n";
        else if (option != "--gpu-architecture=sm_90") return INVALID_OPTION;
    }
    const std::string &source = program->source, mark = "\nKERNEL ";
    text += source;
    for (size_t at = 0; (at = source.find(mark, at)) != std::string::npos;) {
        at += mark.size();
        text += "EXPORT(" + source.substr(at, source.find('(', at) - at) + ")\n";
    }

    Dl_info self;
    REQUIRE(dladdr(LOG, &self));
    std::string folder(self.dli_fname, strrchr(self.dli_fname, '/'));
    std::string stem = folder + "/kernels-" + std::to_string(std::hash<std::string>()(text));
    std::string input = stem + ".cpp", partial = stem + ".part";
    program->image = stem + ".so";
    // Other test processes want the same library.
    int file = open(input.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    REQUIRE(file >= 0 && flock(file, LOCK_EX) == 0);
    const char* command[] = {"c++", "-std=c++17", "-O3", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", "-Wl,-Bsymbolic",
                             input.c_str(), "-o", partial.c_str(), nullptr};
    bool built = access(program->image.c_str(), F_OK) == 0
        || (write(file, text.data(), text.size()) == (ssize_t)text.size() && run(command)
            && rename(partial.c_str(), program->image.c_str()) == 0);
    close(file);
    return built ? SUCCESS : COMPILATION;
}

int nvrtcVersion(int* major, int* minor) { LOCK; MAY_FAIL; *major = 13, *minor = 0; return SUCCESS; }
int nvrtcGetProgramLogSize(Program*, size_t* size) { *size = sizeof LOG; return SUCCESS; }
int nvrtcGetProgramLog(Program*, char* log) { strcpy(log, LOG); return SUCCESS; }
int nvrtcGetCUBINSize(Program* program, size_t* size) { LOCK; MAY_FAIL; *size = program->image.size() + 1; return SUCCESS; }
int nvrtcGetCUBIN(Program* program, char* image) { LOCK; MAY_FAIL; strcpy(image, program->image.c_str()); return SUCCESS; }
int nvrtcDestroyProgram(Program** program) { delete *program; *program = nullptr; return SUCCESS; }
}
