// The SQLite file of one client, in the format of the Python client's. Writes gather, and are
// committed together. Failures are thrown as StoreError.
#pragma once

#include <sys/stat.h>

#include <filesystem>

#include "../../errors.hpp"
#include "constants.hpp"
#include "database.hpp"
#include "names.hpp"
#include "tally.hpp"

namespace tbus::detail::resilient {

inline constexpr std::string_view kInMemory = ":memory:";

// Without a sync, a commit outlives the process but perhaps not a power cut.
enum class Sync { No, Yes };

class StoreFile {
public:
    // A file serves only the `owner` that it was made for. A default file gets its folder made, and
    // is deleted when it closes with nothing in it.
    StoreFile(const std::string& path, const std::string& owner, bool isDefault)
        : name_(path == kInMemory ? "the session store" : "the session store " + path),
          isDefault_(isDefault) {
        explained([&] { open(path, owner); });
    }

    // What was not committed is dropped.
    ~StoreFile() {
        try {
            if (!isDefault_ || !failure_.empty() || !isEmpty()) return;
            database_->execute("PRAGMA journal_mode = OFF");  // which deletes the log
            ::unlink((path_ + kTallySuffix).c_str());
            ::unlink(path_.c_str());
        } catch (const std::exception&) {
            // An empty file does no harm.
        }
    }

    const std::string& name() const { return name_; }
    const std::string& warning() const { return warning_; }  // of what a power cut has undone
    std::uint64_t drafted() const { return drafted_; }       // the number of the last draft

    void write(std::string sql, Row values = {}, Sync sync = Sync::Yes) {
        writes_.emplace_back(std::move(sql), std::move(values));
        mustSync_ |= sync == Sync::Yes;
    }

    void put(const std::string& table, Row row, Sync sync = Sync::Yes) {
        std::string sql = "REPLACE INTO " + table + " VALUES (?";
        for (std::size_t count = row.size(); count > 0; --count) sql += ", ?";
        row.push_back(checksum(row));
        write(sql + ")", std::move(row), sync);
    }

    void update(const std::string& table, std::int64_t id, const std::string& column, Value value,
                Sync sync = Sync::Yes) {
        const auto isIt = [&](const Table& each) { return each.name == table; };
        std::string row(std::find_if(std::begin(kTables), std::end(kTables), isIt)->checked);
        row.replace(row.find(" " + column) + 1, column.size(), "?1");
        write("UPDATE " + table + " SET " + column + " = ?1, crc = checksum(" + row +
                  ") WHERE id = ?2",
              {std::move(value), id}, sync);
    }

    // What has been committed.
    std::vector<Row> read(const std::string& query, const Row& values = {}) {
        std::vector<Row> found;
        explained([&] { found = database_->run(query, values); });
        return found;
    }

    // Whole rows, checked again: the file may have been damaged since it was opened.
    std::vector<Row> rows(const std::string& table, const std::string& condition = "",
                          const Row& values = {}) {
        std::vector<Row> found = read("SELECT * FROM " + table + " " + condition, values);
        for (Row& row : found) {
            const std::int64_t crc = row.back().number();
            row.pop_back();
            if (checksum(row) != crc) throw wrongChecksum(table);
        }
        return found;
    }

    Value fact(const std::string& name) {
        const std::vector<Row> found = rows("facts", "WHERE name = ?", {name});
        return found.empty() ? Value() : found[0][1];
    }

    void setFact(const std::string& name, Value value, Sync sync = Sync::Yes) {
        put("facts", {name, std::move(value)}, sync);
    }

    // All that was written, or none of it. After one failure, every commit fails.
    void commit() {
        if (!failure_.empty()) throw StoreError(failure_);
        if (writes_.empty()) return;
        setFact("commits", ++commits_, Sync::No);
        commitWrites();
    }

    // The draft's number stands in for the commit count, which saves writing a second page.
    void commitDraft(const Bytes& packet) {
        commit();
        put("drafts", {drafted_ + 1, packet}, Sync::No);
        commitWrites(1);
    }

    bool isEmpty() {
        return std::all_of(std::begin(kTables), std::end(kTables), [&](const Table& table) {
            const std::string name(table.name);
            return name == "facts" || read("SELECT 1 FROM " + name + " LIMIT 1").empty();
        });
    }

    StoreError unusable(const std::string& why) const {
        return StoreError("cannot use " + name_ + ": " + why);
    }

    StoreError damaged(const std::string& fault) const {
        return unusable("it is damaged (" + fault + "); move it away to begin again without it");
    }

private:
    // In store_opening.hpp.
    void open(const std::string& path, const std::string& owner);
    struct stat findFile(const std::string& path);
    bool inspect(std::int64_t fileSize);
    void checkTables();
    void create(const std::string& owner);
    void checkTally();

    void commitWrites(std::uint64_t drafts = 0) try {
        if (mustSync_ != isSyncing_) {
            database_->execute(mustSync_ ? "PRAGMA synchronous = FULL"
                                         : "PRAGMA synchronous = NORMAL");
            isSyncing_ = mustSync_;
        }
        if (writes_.size() > 1) database_->run("BEGIN");
        for (const auto& [sql, values] : writes_) database_->run(sql, values);
        if (writes_.size() > 1) database_->run("COMMIT");
        drafted_ += drafts;
        if (tally_) tally_->note(commits_ + drafted_, mustSync_);
        writes_.clear();
        mustSync_ = false;
    } catch (const std::exception& error) {
        failure_ = "cannot write to " + name_ + ": " + error.what();
        throw StoreError(failure_);
    }

    template <class Action>
    void explained(Action action) {
        try {
            action();
        } catch (const std::system_error& error) {
            throw misplaced(lowerCase(error.code().message()));
        } catch (const SqliteError& error) {
            switch (error.code) {
                case SQLITE_BUSY: throw unusable("it is in use");
                case SQLITE_NOTADB: throw foreign("it is another kind of file");
                case SQLITE_CORRUPT:
                case SQLITE_ERROR:
                case SQLITE_TOOBIG: throw damaged("SQLite cannot read it");
                default: throw misplaced(error.what());
            }
        }
    }

    StoreError wrongChecksum(const std::string& table) const {
        return damaged("a checksum in its table of " + table + " is wrong");
    }

    StoreError misplaced(const std::string& why) const {
        return unusable(why + (isDefault_ ? "; set XDG_STATE_HOME, or Options::sessionStore" : ""));
    }

    StoreError foreign(const std::string& why) const {
        const bool wasOurs = ::access((path_ + kTallySuffix).c_str(), F_OK) == 0;
        return wasOurs ? damaged("its header is wrong") : unusable(why);
    }

    const std::string name_;
    const bool isDefault_;
    std::string path_;  // absolute, so that no name is special to SQLite
    std::optional<Database> database_;
    std::optional<TallyFile> tally_;
    std::string warning_;
    std::string failure_;

    std::vector<std::pair<std::string, Row>> writes_;
    bool mustSync_ = false;
    bool isSyncing_ = true;
    std::uint64_t commits_ = 0;
    std::uint64_t drafted_ = 0;
};

}  // namespace tbus::detail::resilient
