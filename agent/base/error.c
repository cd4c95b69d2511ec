#include <zkside/base/error.h>

static const char *const names[] = {
#define X(code, name) [code] = (name),
    ERROR_CODES(X)
#undef X
};

GQuark error_domain(void)
{
    return g_quark_from_static_string("zkside");
}

bool error_set(GError **error, ErrorCode code, const char *format, ...)
{
    if (!error)
        return false;
    va_list arguments;
    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(ERROR_DOMAIN, (int)code, format, arguments));
    va_end(arguments);
    return false;
}

ErrorCode error_code(const GError *error)
{
    return error->domain == ERROR_DOMAIN ? (ErrorCode)error->code : ERROR_FAILED;
}

const char *error_code_name(ErrorCode code)
{
    return names[code];
}
