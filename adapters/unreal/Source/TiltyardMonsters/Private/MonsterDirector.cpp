#include "MonsterDirector.h"

#include "HAL/FileManager.h"
#include "Misc/FileHelper.h"
#include "Misc/Guid.h"
#include "Misc/Paths.h"
#include "Modules/ModuleManager.h"

IMPLEMENT_MODULE(FDefaultModuleImpl, TiltyardMonsters)

static std::function<void(const std::string&)> AppendingTo(const FString& File)
{
    return [File](const std::string& Line)
    {
        FFileHelper::SaveStringToFile(FString(UTF8_TO_TCHAR(Line.c_str())) + TEXT("\n"), *File,
            FFileHelper::EEncodingOptions::ForceUTF8WithoutBOM, &IFileManager::Get(), FILEWRITE_Append);
    };
}

static bool IsPlayerId(const FString& Id)
{
    return tiltyard::runtime::is_player_id(TCHAR_TO_UTF8(*Id));
}

// Where the platform has no login id, a random one is kept for this installation.
static FString LoginOrInstallId()
{
    FString Id = FPlatformMisc::GetLoginId();
    if (IsPlayerId(Id)) return Id;
    const FString File = FPaths::ProjectSavedDir() / TEXT("TiltyardInstallId.txt");
    if (FFileHelper::LoadFileToString(Id, *File) && IsPlayerId(Id)) return Id;
    Id = FGuid::NewGuid().ToString();
    FFileHelper::SaveStringToFile(Id, *File);
    return Id;
}

bool UMonsterDirector::Load(const FString& Species, const FString& Folder, const FString& TrustedKey, FString& Refusal)
{
    const FString Root = FPaths::IsRelative(Folder) ? FPaths::ProjectContentDir() / Folder : Folder;
    const auto Read = [&Root](const std::string& Name, std::string& Bytes)
    {
        TArray<uint8> Content;
        const bool bIsThere = FFileHelper::LoadFileToArray(Content, *(Root / UTF8_TO_TCHAR(Name.c_str())), FILEREAD_Silent);
        Bytes.assign(Content.GetData(), Content.GetData() + Content.Num());
        return bIsThere;
    };
    if (!IsPlayerId(Player.Id)) Player.Id = LoginOrInstallId();  // Otherwise all would share an arm.
    if (FileName.IsEmpty()) FileName = FGuid::NewGuid().ToString() + TEXT(".jsonl");
    tiltyard::runtime::Runtime& Runtime = RuntimeOf(Species);
    if (!TrustedKey.IsEmpty()) Runtime.trusted_key = TCHAR_TO_UTF8(*TrustedKey);
    Runtime.any_signer = bAnySigner;
    Runtime.telemetry = AppendingTo(FPaths::ProjectSavedDir() / TEXT("Telemetry") / FileName);
    // Each species has its own file, since each numbers its fights from 0.
    const FString Recording = FPaths::ProjectSavedDir() / TEXT("Recordings") / (Species + TEXT("-") + FileName);
    Runtime.recording = bIsRecording ? AppendingTo(Recording) : nullptr;
    std::string Release;
    const std::string Why = Read("release.json", Release) ? Runtime.follow(Read, Player.ForCore().id) : Runtime.load(Read);
    Refusal = UTF8_TO_TCHAR(Why.c_str());
    return Why.empty();
}

void UMonsterDirector::RecordFight(const FString& Species, bool bPlayerWon)
{
    tiltyard::runtime::Player Recorded = Player.ForCore();
    RuntimeOf(Species).record(Recorded, bPlayerWon);
    Player.Skill = Recorded.skill;
    Player.Fights = Recorded.fights;
}
