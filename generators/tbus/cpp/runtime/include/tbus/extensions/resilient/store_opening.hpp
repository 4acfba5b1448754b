// How a store is found, checked and locked. Nothing is written to one that is refused.
#pragma once

#include "store.hpp"

namespace tbus::detail::resilient {

inline constexpr std::int64_t kApplicationId = 0x52544350;  // "RTCP"

inline void StoreFile::open(const std::string& path, const std::string& owner) {
    const bool isOnDisk = path != kInMemory;
    struct stat file {}, locked {};
    if (isOnDisk) file = findFile(path);
    database_.emplace(isOnDisk ? path_ : path);
    // The lock ends with the process. On macOS, a plain fsync leaves data in the drive's cache.
    database_->execute("PRAGMA locking_mode = EXCLUSIVE; PRAGMA fullfsync = ON");
    const bool isNew = !inspect(file.st_size);
    if (const std::string found = isNew ? owner : fact("owner").text(); found != owner) {
        throw unusable("it belongs to " + found + ", not to " + owner);
    }
    database_->execute(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST;"
        "PRAGMA journal_size_limit = 20971520; PRAGMA wal_autocheckpoint = 4000; BEGIN EXCLUSIVE");
    if (isOnDisk && (::stat(path_.c_str(), &locked) < 0 || locked.st_ino != file.st_ino)) {
        throw unusable("it is in use");  // its last user has just deleted it
    }
    if (isNew) create(owner);
    database_->execute("COMMIT");
    const std::int64_t lastDraft = read("SELECT max(id) FROM drafts")[0][0].number();
    drafted_ = static_cast<std::uint64_t>(std::max(lastDraft, fact("published").number()));
    commits_ = static_cast<std::uint64_t>(fact("commits").number());
    if (isOnDisk) checkTally();
}

inline struct stat StoreFile::findFile(const std::string& path) {
    if (isDefault_) {
        const auto folder = std::filesystem::path(path).parent_path();
        if (!folder.is_absolute()) throw misplaced("there is no home folder");
        std::filesystem::create_directories(folder.parent_path());
        checkCall(::mkdir(folder.c_str(), 0700) == 0 || errno == EEXIST);
    }
    path_ = std::filesystem::absolute(path).string();
    // Never open one that exists: closing it would release this process's lock on it.
    struct stat file {};
    if (::lstat(path_.c_str(), &file) < 0) {
        ::unlink((path_ + kTallySuffix).c_str());
        const int made = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        checkCall(made >= 0 ? ::close(made) == 0 : errno == EEXIST);
    }
    checkCall(::stat(path_.c_str(), &file) == 0);
    if (!S_ISREG(file.st_mode)) throw unusable("it is not a file");
    if (file.st_size == 0 && Tally::beside(path_)) throw damaged("it is empty");
    return file;
}

// Whether it is a sound store, and not a new file.
inline bool StoreFile::inspect(std::int64_t fileSize) {
    const Row header =
        read("SELECT *, (SELECT count(*) FROM sqlite_master)"
             " FROM pragma_application_id, pragma_user_version, pragma_page_size")[0];
    const std::int64_t mark = header[0].number(), version = header[1].number();
    const bool hasTables = header[3].number() > 0;
    if (fileSize % header[2].number() != 0 && (mark == kApplicationId || !hasTables)) {
        throw damaged("it is cut short");
    }
    if (mark == 0 && version == 0 && !hasTables) return false;
    if (mark != kApplicationId) throw foreign("it is another program's database");
    if (version < 1) throw damaged("it has no version");
    if (version != kStoreVersion) {
        throw unusable("it has version " + std::to_string(version) + ", and this client reads " +
                       std::to_string(kStoreVersion) +
                       (version < kStoreVersion ? "; the Python client upgrades it" : ""));
    }
    checkTables();
    return true;
}

// Reads the whole file.
inline void StoreFile::checkTables() {
    if (read("PRAGMA integrity_check(1)").at(0)[0].text() != "ok") {
        throw damaged("its pages do not fit together");
    }
    for (const Table& table : kTables) {
        const std::string name(table.name), checked(table.checked);
        const Row expected{std::string(table.statement)};
        if (read("SELECT 1 FROM sqlite_master WHERE sql = ?", expected).empty()) {
            throw damaged("its tables are not the right ones");
        }
        const std::string wrong = " WHERE crc IS NOT checksum(" + checked + ") LIMIT 1";
        if (!read("SELECT 1 FROM " + name + wrong).empty()) throw wrongChecksum(name);
    }
    const std::string count = "SELECT count(*) FROM frames WHERE session = sessions.id";
    if (!read("SELECT 1 FROM sessions WHERE sent - acked != (" + count + ")").empty()) {
        throw damaged("frames are missing");
    }
}

inline void StoreFile::create(const std::string& owner) {
    for (const Table& table : kTables) database_->execute(std::string(table.statement));
    database_->execute("PRAGMA user_version = " + std::to_string(kStoreVersion) +
                       "; PRAGMA application_id = " + std::to_string(kApplicationId));
    const std::string id = randomBytes(16);
    setFact("owner", owner);
    setFact("id", Bytes(id.begin(), id.end()));
    for (const auto& [sql, values] : std::exchange(writes_, {})) database_->run(sql, values);
}

inline void StoreFile::checkTally() {
    const Bytes idBytes = fact("id").bytes();
    const std::string id(idBytes.begin(), idBytes.end());
    const std::uint64_t commits = commits_ + drafted_;
    if (const auto tally = Tally::beside(path_); tally && tally->storeId == id) {
        const bool isBehind = commits < tally->written ||
                              (commits == tally->written &&
                               !rows("inbox", "WHERE id = ?", {tally->handled}).empty());
        if (isBehind && (tally->isOfThisBoot() || commits < tally->synced)) {
            throw unusable("it is damaged, and has lost its last commits (its -wal file is cut, "
                           "garbled or missing, or it is an older copy); delete " +
                           path_ + kTallySuffix + " to go on with what is left");
        }
        if (isBehind) warning_ = name_ + " lost its last commits when the machine went down";
    }
    // A killed process may have left a commit that it had not synced, and we will act on it.
    database_->execute("PRAGMA wal_checkpoint(FULL)");
    tally_.emplace(path_, id).note(commits, true);
}

}  // namespace tbus::detail::resilient
