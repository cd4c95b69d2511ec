#include "source.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <zkside/base/error.h>
#include <zkside/config.h>

#define MAX_EXPANDED_BYTES ((size_t)16 * 1024 * 1024)
#define VARIABLE_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_"

const char *environment_get(const char *const *environment, const char *name)
{
    const char *value = g_environ_getenv((char **)environment, name);
    return value && *value ? value : NULL;
}

GString *file_read_bounded(const char *path, size_t max_bytes, GError **error)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        error_set(error, ERROR_CONFIG, "%s", g_strerror(errno));
        return NULL;
    }
    g_autoptr(GString) contents = g_string_new(NULL);
    char block[16384];
    while (contents->len <= max_bytes && !feof(file) && !ferror(file))
        g_string_append_len(contents, block, (gssize)fread(block, 1, sizeof block, file));
    int failure = ferror(file) ? errno : 0;
    (void)fclose(file);

    if (failure)
        error_set(error, ERROR_CONFIG, "%s", g_strerror(failure));
    else if (contents->len > max_bytes)
        error_set(error, ERROR_CONFIG, "it is over the limit of %zu %s",
                  max_bytes >> (max_bytes >> 20 ? 20 : 10), max_bytes >> 20 ? "MiB" : "KiB");
    else
        return g_steal_pointer(&contents);
    return NULL;
}

/* Takes `document`. */
static Source *source_new(const char *name, Document *document)
{
    Source *source = g_new0(Source, 1);
    source->name = g_strdup(name);
    source->document = document;
    if (name) {
        g_autofree char *dir = g_path_get_dirname(name);
        source->dir = g_canonicalize_filename(dir, NULL);
    }
    return source;
}

void source_free(Source *source)
{
    document_free(source->document);
    g_free(source->name);
    g_free(source->dir);
    g_free(source);
}

Source *source_from_yaml(const char *path, const char *text, size_t length,
                         const char *const *environment, GError **error)
{
    static const char *const no_variables[] = { NULL };
    g_autoptr(GError) problem = NULL;
    Document *document = document_from_yaml(path, text, length, &problem);
    /* libyaml refuses some JSON, such as the surrogate pairs that Python writes for an emoji. */
    if (!document && strstr(problem->message, DOCUMENT_SYNTAX_ERROR))
        document = document_from_json(text, length, NULL);
    if (!document) {
        g_propagate_error(error, g_steal_pointer(&problem));
        return NULL;
    }
    Source *source = source_new(path, document);
    source->environment = environment ? environment : no_variables;
    return source;
}

Source *source_from_file(const char *path, const char *const *environment, GError **error)
{
    g_autoptr(GString) contents = file_read_bounded(path, (size_t)CONFIG_MAX_FILE_BYTES, error);
    if (!contents) {
        g_prefix_error(error, "%s: cannot read it: ", path);
        return NULL;
    }
    return source_from_yaml(path, contents->str, contents->len, environment, error);
}

Source *source_from_request(const char *text, size_t length, GError **error)
{
    Document *document = document_from_json(text, length, error);
    return document ? source_new(NULL, document) : NULL;
}

Source *source_from_text(const char *name, const char *text)
{
    Document *document = document_new();
    g_ptr_array_add(document->roots, document_add_node(document, NODE_TEXT, 0, text));
    return source_new(name, document);
}

bool source_is_request(const Source *source)
{
    return !source->name;
}

/* `reference` points past "${". Returns what follows the closing brace. */
static const char *append_variable(const Source *source, const char *reference, GString *out,
                                   GError **error)
{
    size_t name_length = strspn(reference, VARIABLE_CHARACTERS);
    const char *after = reference + name_length;
    const char *end = after + strcspn(after, "{}");
    bool has_default = g_str_has_prefix(after, ":-");
    if (!name_length || *end != '}' || (end != after && !has_default)) {
        error_set(error, ERROR_CONFIG,
                  "expected ${NAME} or ${NAME:-default} after \"${\"; write $$ for a dollar sign");
        return NULL;
    }

    g_autofree char *name = g_strndup(reference, name_length);
    const char *value = g_environ_getenv((char **)source->environment, name);
    if (has_default && (!value || !*value)) {
        g_string_append_len(out, after + 2, end - after - 2);
    } else if (value) {
        g_string_append(out, value);
    } else {
        error_set(error, ERROR_CONFIG,
                  "the variable %s is not set; set it, or write ${%s:-default}, or $$ for a "
                  "dollar sign",
                  name, name);
        return NULL;
    }
    return end + 1;
}

const char *source_expand(Source *source, const char *text, GError **error)
{
    if (!source->environment || !strchr(text, '$'))
        return text;

    g_autoptr(GString) out = g_string_new(NULL);
    while (*text) {
        if (text[0] == '$' && text[1] == '{') {
            text = append_variable(source, text + 2, out, error);
            if (!text)
                return NULL;
        } else {
            g_string_append_c(out, *text);
            text += text[0] == '$' && text[1] == '$' ? 2 : 1;
        }
        if (source->expanded_bytes + out->len > MAX_EXPANDED_BYTES) {
            error_set(error, ERROR_CONFIG, "the file's variables expand to more than %zu MiB",
                      MAX_EXPANDED_BYTES >> 20);
            return NULL;
        }
    }
    source->expanded_bytes += out->len;
    return g_string_chunk_insert(source->document->texts, out->str);
}
