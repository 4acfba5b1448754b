// The SQLite calls, and the checksum that ends each row of a store.
#pragma once

#include <sqlite3.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <variant>

#include "../../bytes.hpp"
#include "digests.hpp"

namespace tbus::detail::resilient {

// What a column holds. Asked for as another type, it is empty or 0.
struct Value {
    Value() = default;
    template <class Integer, class = std::enable_if_t<std::is_integral_v<Integer>>>
    Value(Integer number) : held(static_cast<std::int64_t>(number)) {}
    Value(double number) : held(number) {}
    Value(std::string text) : held(std::move(text)) {}
    Value(Bytes bytes) : held(std::move(bytes)) {}

    template <class Type>
    const Type& as() const {
        static const Type empty{};
        const Type* value = std::get_if<Type>(&held);
        return value ? *value : empty;
    }

    bool isNull() const { return held.index() == 0; }
    std::int64_t number() const { return as<std::int64_t>(); }
    const std::string& text() const { return as<std::string>(); }
    const Bytes& bytes() const { return as<Bytes>(); }

    std::variant<std::monostate, std::int64_t, double, std::string, Bytes> held;
};

using Row = std::vector<Value>;

// SQLite checks no page of the main file. An integer and the equal real are one value to it.
inline std::uint32_t checksum(const Row& row) {
    std::uint32_t crc = 0;
    for (const Value& value : row) {
        if (const auto* bytes = std::get_if<Bytes>(&value.held)) {
            crc = crc32(*bytes, crc32("b" + std::to_string(bytes->size()) + ":", crc));
        } else if (const auto* text = std::get_if<std::string>(&value.held)) {
            const auto startsLetter = [](char byte) { return (byte & 0xC0) != 0x80; };
            const auto letters = std::count_if(text->begin(), text->end(), startsLetter);
            crc = crc32(*text, crc32("s" + std::to_string(letters) + ":", crc));
        } else if (value.isNull()) {
            crc = crc32(std::string_view("-"), crc);
        } else {
            char digits[40] = "";
            const double number = value.as<double>() + static_cast<double>(value.number());
            std::snprintf(digits, sizeof digits, "n%.17g:", number);
            std::replace(std::begin(digits), std::end(digits), ',', '.');  // whatever the locale
            crc = crc32(std::string_view(digits), crc);
        }
    }
    return crc;
}

struct SqliteError : std::runtime_error {
    explicit SqliteError(int result) : runtime_error(sqlite3_errstr(result)), code(result & 0xFF) {}

    int code;
};

// Its SQL has the function checksum(). Failures are thrown as SqliteError.
class Database {
public:
    explicit Database(const std::string& path) {
        sqlite3* opened = nullptr;
        const int result = sqlite3_open_v2(path.c_str(), &opened, SQLITE_OPEN_READWRITE, nullptr);
        connection_.reset(opened);
        check(result);
        check(sqlite3_create_function(opened, "checksum", -1, SQLITE_UTF8 | SQLITE_DETERMINISTIC,
                                      nullptr, checksumInSql, nullptr, nullptr));
    }

    // The statement is compiled only once.
    std::vector<Row> run(const std::string& sql, const Row& values = {}) {
        auto known = statements_.find(sql);
        if (known == statements_.end()) {
            sqlite3_stmt* made = nullptr;
            check(sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &made, nullptr));
            known = statements_.emplace(sql, Statement(made, sqlite3_finalize)).first;
        }
        const Statement running(known->second.get(), sqlite3_reset);
        int place = 0;
        for (const Value& value : values) check(bind(running.get(), ++place, value));
        std::vector<Row> rows;
        for (int result = 0; (result = sqlite3_step(running.get())) != SQLITE_DONE;) {
            if (result != SQLITE_ROW) throw SqliteError(result);
            Row& row = rows.emplace_back();
            for (int column = 0; column < sqlite3_column_count(running.get()); ++column) {
                row.push_back(valueOf(sqlite3_column_value(running.get(), column)));
            }
        }
        return rows;
    }

    // For a statement that takes effect as it is compiled, such as a PRAGMA.
    void execute(const std::string& sql) {
        check(sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr));
    }

private:
    using Statement = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

    static void check(int result) {
        if (result != SQLITE_OK) throw SqliteError(result);
    }

    // Nothing is copied, so the value must outlive the run.
    static int bind(sqlite3_stmt* statement, int place, const Value& value) {
        if (const auto* bytes = std::get_if<Bytes>(&value.held)) {
            if (bytes->empty()) return sqlite3_bind_zeroblob(statement, place, 0);
            return sqlite3_bind_blob64(statement, place, bytes->data(), bytes->size(), nullptr);
        }
        if (const auto* text = std::get_if<std::string>(&value.held)) {
            return sqlite3_bind_text64(statement, place, text->data(), text->size(), nullptr,
                                       SQLITE_UTF8);
        }
        if (const auto* real = std::get_if<double>(&value.held)) {
            return sqlite3_bind_double(statement, place, *real);
        }
        if (value.isNull()) return sqlite3_bind_null(statement, place);
        return sqlite3_bind_int64(statement, place, value.number());
    }

    static Value valueOf(sqlite3_value* value) {
        const int type = sqlite3_value_type(value);
        if (type == SQLITE_NULL) return {};
        if (type == SQLITE_INTEGER) return sqlite3_value_int64(value);
        if (type == SQLITE_FLOAT) return sqlite3_value_double(value);
        const auto* first = static_cast<const unsigned char*>(sqlite3_value_blob(value));
        const auto* end = first + sqlite3_value_bytes(value);
        return type == SQLITE_TEXT ? Value(std::string(first, end)) : Value(Bytes(first, end));
    }

    static void checksumInSql(sqlite3_context* context, int count, sqlite3_value** values) try {
        Row row;
        for (int at = 0; at < count; ++at) row.push_back(valueOf(values[at]));
        sqlite3_result_int64(context, checksum(row));
    } catch (const std::bad_alloc&) {
        sqlite3_result_error_nomem(context);
    }

    std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_{nullptr, sqlite3_close};
    std::map<std::string, Statement> statements_;
};

}  // namespace tbus::detail::resilient
